"""What exists only so that the imports of old MXNet programs succeed."""
