"""The lookup as a MaxMind DB, by version 2.0 of their specification."""
