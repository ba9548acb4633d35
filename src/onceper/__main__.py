from onceper.cli import main

main(prog_name="onceper")
