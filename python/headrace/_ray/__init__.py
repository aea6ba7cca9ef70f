"""What `headrace.ray` and `transfer_queue` share in running servers as Ray actors."""
