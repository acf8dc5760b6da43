"""The collector of `ortbundle build --portable`: a real Python, with the app's own wheels."""
