"""The producer sets and the consumer waits. The vector unit makes the result, and MTE3 copies it out of UB."""

sets, waits = "PIPE_V", "PIPE_MTE3"
