class TandemError(Exception):
    """ComfyUI shows the message to the user and keeps it in its history, so it never holds the key."""
