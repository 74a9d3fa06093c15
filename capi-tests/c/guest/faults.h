/* A disk that fails on demand. The program defines the C library's calls, so the loaded library
   reaches these first, as it would a preloaded shim. */
#ifndef FAULTS_H
#define FAULTS_H

#include <stdatomic.h>

/* While not zero, the errno of every call that needs a new block or a new name. */
extern atomic_int allocation_error;
/* While not zero, the errno of every write to a file. */
extern atomic_int write_error;

/* Syncs are numbered from 1 as they start. */
extern atomic_long syncs_started;
/* The sync of data with this number, or else the next one, fails with EIO. Later ones pass. */
extern atomic_long sync_to_fail;
/* The highest sync that succeeded before any had failed. */
extern atomic_long last_sound_sync;

#endif
