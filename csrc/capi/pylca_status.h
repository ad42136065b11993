/* What pylca's C functions return, in the library and in exports alike. */
#ifndef PYLCA_STATUS_H
#define PYLCA_STATUS_H

/* After any but the first two, a call has changed neither its outputs nor a stream's state. */
typedef enum pylca_status {
  PYLCA_OK = 0,
  PYLCA_NOT_CONVERGED = 1,   /* the outputs hold the last iterate */
  PYLCA_NOT_FINITE = 2,      /* an input has NaN or inf, or a user's activation gave NaN */
  PYLCA_DIVERGED = 3,        /* dt/tau is too large, or the result does not fit its type */
  PYLCA_BAD_ARGUMENT = 4,    /* a null pointer, or a value out of range */
  PYLCA_WRONG_TYPE = 5,      /* an _f32 call on a float64 object, or the reverse */
  PYLCA_SMALL_WORKSPACE = 6, /* ask the matching _bytes function */
  PYLCA_NO_MEMORY = 7,       /* only from a _create function */
  PYLCA_BUSY = 8             /* another thread is using the stream */
} pylca_status;

#endif
