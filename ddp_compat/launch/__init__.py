"""Getting a job started: the local rank, the rendezvous, devices, builds that cannot."""
