"""One router for each kind of resource. A route reads a request, calls the layers below, and replies."""
