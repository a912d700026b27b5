"""Judge the interfaces of a predicted complex, from its coordinates and its PAE."""
