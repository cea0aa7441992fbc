"""The HTTP layer: one router per resource, behind one middleware that checks access and maps errors."""
