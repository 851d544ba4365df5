"""What people do with the service's studies: find, review, follow up and export them."""
