/* Reading a mapped file past its end raises SIGBUS, and another program can cut a file short at any
 * time. A guarded map turns into zeros instead, and remembers that it did. */

#include <stdlib.h>

typedef struct nn_guard {
    char* volatile start; /* NULL while the guard is free */
    volatile size_t size;
    volatile int has_failed;
    struct nn_guard* next;
} nn_guard;

/* Guards are reused and never freed, since the handler may walk the list on any thread. */
static nn_guard* volatile nn_guards;

#ifdef _WIN32
/* Windows lets nobody shorten a mapped file. */
static void nn_catch_bus_errors(void) {}
#else
#include <signal.h>
#include <sys/mman.h>

static struct sigaction nn_earlier_action;

static void nn_on_bus_error(int number, siginfo_t* info, void* context) {
    char* address = (char*)info->si_addr;
    for (nn_guard* guard = nn_guards; guard; guard = guard->next) {
        char* start = guard->start;
        if (start && start <= address && address < start + guard->size) {
            int flags = MAP_FIXED | MAP_PRIVATE | MAP_ANON;
            guard->has_failed = 1;
            if (mmap(start, guard->size, PROT_READ, flags, -1, 0) != MAP_FAILED) return;
        }
    }
    sigaction(number, &nn_earlier_action, NULL);
    raise(number);
}

static void nn_catch_bus_errors(void) {
    struct sigaction action = {0};
    action.sa_sigaction = nn_on_bus_error;
    action.sa_flags = SA_SIGINFO | SA_ONSTACK;
    sigaction(SIGBUS, &action, &nn_earlier_action);
}
#endif

/* One thread at a time may call it. */
static nn_guard* nn_guard_map(char* start, size_t size) {
    nn_guard* guard = nn_guards;
    while (guard && guard->start) guard = guard->next;
    if (!guard) {
        if (!(guard = (nn_guard*)calloc(1, sizeof *guard))) return NULL;
        if (!nn_guards) nn_catch_bus_errors();
        guard->next = nn_guards;
        nn_guards = guard;
    }
    guard->has_failed = 0;
    guard->size = size;
    guard->start = start;
    return guard;
}
