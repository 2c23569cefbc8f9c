"""`kiln serve`. One process speaks HTTP and forms batches, which replicas on Ray Serve run.

Ray Serve's own HTTP proxy is left off. It takes several remote calls for each request where this takes one
for each batch, and it holds a body of any size in memory before a replica can refuse it.
"""
