"""Read a zip file over HTTP, by ranges. The builder looks into wheels with it, and an app fetches
its GPU packs.

It needs urllib3 and truststore, so only an app with GPU packs ships it, and no start imports it.
"""
