"""What the plug-ins for serving engines share. It imports no engine.

The engine loads the model as if it were plain, with its own names, fusions and shards. Each
quantized weight goes in as a `StandIn`, and each layer's weight is a `Hollow`. Neither has values,
so the engine's copies only tell a `Slot` which rows and columns of the checkpoint it must read.
"""
