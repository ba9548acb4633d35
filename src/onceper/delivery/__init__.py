"""Jobs whose effect is one HTTP request, which the engine sends."""
