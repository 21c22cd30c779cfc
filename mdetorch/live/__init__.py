"""The `listen` service, which runs monitors on live audio.

A `Source` yields chunks, which a `SourceReader` buffers and timestamps. On each tick, the `Service` passes them to
the stream of every `LiveInput` on that source, and a `Reporter` sends the resulting records to the log and to alerts.
"""
