"""The split train state, the steps of both stages, and the loop that runs them."""
