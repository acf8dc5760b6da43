# The installer of GPU packs brings truststore, which patches requests only if the app has it.
excludedimports = ["requests"]
