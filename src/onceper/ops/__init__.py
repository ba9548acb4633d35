"""What an operator can see and do: the one layer under the API, the command and the web pages."""
