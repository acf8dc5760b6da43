"""What runs when the app is started to be examined: its doctor, and the probes of `verify`."""
