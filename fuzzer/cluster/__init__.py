"""Running on a Ray cluster. Private. Import the other modules only inside `connection.connected`."""
