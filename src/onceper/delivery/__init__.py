"""Jobs whose handler says what to send: a request, an e-mail or a call. It leaves at most once for each attempt."""
