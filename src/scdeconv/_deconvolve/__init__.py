"""A bulk table and a signature to fractions: measure, align, fit, convert, diagnose and store."""
