"""`ortbundle run`: a bundle that is only a manifest, over the libraries where they lie."""
