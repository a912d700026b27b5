"""Turn values into the bytes of each file. Nothing here knows which files a folder holds."""
