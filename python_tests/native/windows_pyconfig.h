// Lets Linux's Python headers stand in for Windows', when the binding is only compiled.
#include <pyconfig.h>

#undef SIZEOF_LONG
#define SIZEOF_LONG 4
#undef HAVE_ALLOCA_H
#undef HAVE_SYS_SELECT_H
