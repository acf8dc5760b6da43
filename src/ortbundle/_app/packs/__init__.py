"""The part of ortbundle that runs in an app with GPU packs. Other apps do not have it.

What runs at every start uses the standard library only. `installer` is imported when it is needed.
"""
