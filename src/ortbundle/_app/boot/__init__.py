"""What runs at every start of the app. Keep the imports at the top of these modules few."""
