"""One step of training: ``marks`` says what is trained, and ``backward`` appends the gradients and the update."""
