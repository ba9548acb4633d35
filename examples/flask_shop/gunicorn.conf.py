from onceper.gunicorn import run_in_workers

post_worker_init = run_in_workers("shop:app")
