/* The OpenMP entry points that the runtime uses, on plain threads. ThreadSanitizer cannot see GNU OpenMP's own
   synchronisation, and would report every parallel region as a race. */
#include <pthread.h>
#include <stdlib.h>

enum { kMostThreads = 64 };

static int wanted = 4;
static _Thread_local int own_index;

struct Member {
  pthread_t thread;
  int index;
  void (*body)(void*);
  void* data;
};

static void* start(void* erased) {
  const struct Member* member = erased;
  own_index = member->index;
  member->body(member->data);
  return NULL;
}

void GOMP_parallel(void (*body)(void*), void* data, unsigned threads, unsigned flags) {
  (void)flags;
  struct Member team[kMostThreads];
  for (unsigned index = 1; index < threads; ++index) {
    team[index] = (struct Member){.index = (int)index, .body = body, .data = data};
    if (pthread_create(&team[index].thread, NULL, start, &team[index]) != 0) abort();
  }
  body(data);
  for (unsigned index = 1; index < threads; ++index) pthread_join(team[index].thread, NULL);
}

int omp_get_thread_num(void) { return own_index; }
int omp_get_max_threads(void) { return wanted; }
int omp_get_num_procs(void) { return kMostThreads; }
void omp_set_num_threads(int threads) { wanted = threads; }
