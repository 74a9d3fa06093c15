/* A user exit that does nothing. */
#include <tapline_exit.h>

uint32_t tapline_exit_abi(void) { return TAPLINE_EXIT_ABI; }

int tapline_exit_on_change(void *state, tapline_exit_change *change, const char **message) {
    (void)state, (void)change, (void)message;
    return TAPLINE_EXIT_KEEP;
}
