"""The official releases of PHOENIX and CSL."""
