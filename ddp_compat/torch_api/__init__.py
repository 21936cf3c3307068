"""The only code that knows torch's private names, release by release."""
