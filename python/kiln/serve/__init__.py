"""`kiln serve`. One process speaks HTTP and forms batches, which replicas on Ray Serve run.

Ray Serve's own HTTP proxy is left off. It takes several remote calls for each request where this takes one
for each batch, and it holds a body of any size in memory before a replica can refuse it.
"""

# Ray Serve reads these when it is imported. They spare a batch the object store and a change of thread.
SERVE_SETTINGS = {
    "RAY_SERVE_USE_GRPC_BY_DEFAULT": "1",
    "RAY_SERVE_REPLICA_GRPC_MAX_MESSAGE_LENGTH": str(2**31 - 1),
    "RAY_SERVE_RUN_USER_CODE_IN_SEPARATE_THREAD": "0",
}
