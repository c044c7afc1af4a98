base:
  '*': [role, odd, release, origin]
