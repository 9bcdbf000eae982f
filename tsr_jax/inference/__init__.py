"""Model folders, and recognising videos with them."""
