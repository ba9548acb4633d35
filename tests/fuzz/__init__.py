"""`make fuzz`: damaged inputs for each parser that the project has written."""
