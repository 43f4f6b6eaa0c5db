"""`doctor`: tries the warehouse, the state and the topics of one environment."""
