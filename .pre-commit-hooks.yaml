- id: check-headers
  name: public headers reach nothing internal
  description: Follows the includes of public C and C++ headers through every preprocessor branch.
  # A script hook, because a Python hook would build and install all of Ferrule.
  language: script
  entry: tools/check_headers.py
  # A change to any header, or deleting one, can make another one leak.
  pass_filenames: false
  always_run: true
