"""Jobs whose handler builds an HTTP request, which the engine sends at most once for each attempt."""
