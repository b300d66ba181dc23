"""The status page. Only `trends` is loaded until someone asks for it."""
