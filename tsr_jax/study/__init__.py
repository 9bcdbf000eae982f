"""The paper's analysis for any corpus: a sweep over methods and factors, its cost, and the report."""
