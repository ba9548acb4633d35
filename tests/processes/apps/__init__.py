"""Apps that the tests run as real workers. Environment variables, set by `Stage`, configure them."""
