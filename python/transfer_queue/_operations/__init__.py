"""What the API's calls do on the built-in store, each written once for its blocking and its asynchronous form."""
