"""Running networks: the predictor base class, the runners, and one backend for each device type."""
