/* Calls exported paged attention from several threads, each at sizes of its own, and checks it in double precision. */
#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "paged_decode.h"

enum { THREADS = 4, HEADS = 4, SHARED_HEADS = 2, WIDTH = 32, PAGE = 16 };

static void require(int holds, const char* what) {
  if (holds) return;
  fprintf(stderr, "%s (%s)\n", what, paged_decode_last_error());
  exit(1);
}

static float* random_floats(int count, unsigned* seed) {
  float* values = malloc(count * sizeof(float));
  for (int at = 0; at < count; ++at) values[at] = (float)(rand_r(seed) % 2001 - 1000) / 1000;
  return values;
}

static void check_head(const float* q, const float* k, const float* v, const int32_t* pages, int length, int head,
                       const float* y) {
  double total = 0, mixed[WIDTH] = {0};
  for (int position = 0; position < length; ++position) {
    const int at =
        ((pages[position / PAGE] * PAGE + position % PAGE) * SHARED_HEADS + head / (HEADS / SHARED_HEADS)) * WIDTH;
    double score = 0;
    for (int column = 0; column < WIDTH; ++column) score += (double)q[column] * k[at + column];
    const double weight = exp(score / sqrt(WIDTH));
    total += weight;
    for (int column = 0; column < WIDTH; ++column) mixed[column] += weight * v[at + column];
  }
  for (int column = 0; column < WIDTH; ++column)
    require(fabs(y[column] - mixed[column] / total) < 1e-5, "a wrong result");
}

static void decode(int batch, int table_width, unsigned* seed) {
  const int page_count = batch * table_width + 3;
  float* q = random_floats(batch * HEADS * WIDTH, seed);
  float* y = random_floats(batch * HEADS * WIDTH, seed);
  float* k = random_floats(page_count * PAGE * SHARED_HEADS * WIDTH, seed);
  float* v = random_floats(page_count * PAGE * SHARED_HEADS * WIDTH, seed);
  int32_t pages[batch * table_width], lengths[batch];
  for (int at = 0; at < batch * table_width; ++at) pages[at] = rand_r(seed) % page_count;
  for (int at = 0; at < batch; ++at) lengths[at] = 1 + rand_r(seed) % (table_width * PAGE);

  tilewright_tensor queries = {q, TILEWRIGHT_FLOAT32, 3, {batch, HEADS, WIDTH}, NULL}, out = queries;
  tilewright_tensor keys = {k, TILEWRIGHT_FLOAT32, 4, {page_count, PAGE, SHARED_HEADS, WIDTH}, NULL}, values = keys;
  tilewright_tensor table = {pages, TILEWRIGHT_INT32, 2, {batch, table_width}, NULL};
  tilewright_tensor counts = {lengths, TILEWRIGHT_INT32, 1, {batch}, NULL};
  out.data = y;
  values.data = v;
  require(paged_decode_run(&queries, &keys, &values, &table, &counts, &out) == TILEWRIGHT_OK, "the call failed");
  for (int row = 0; row < batch * HEADS; ++row) {
    check_head(q + row * WIDTH, k, v, pages + row / HEADS * table_width, lengths[row / HEADS], row % HEADS,
               y + row * WIDTH);
  }

  require(paged_decode_run(&queries, NULL, &values, &table, &counts, &out) == TILEWRIGHT_ERROR_VALUE, "a null tensor");
  require(paged_decode_run(&queries, &keys, &values, &counts, &counts, &out) == TILEWRIGHT_ERROR_SHAPE, "a wrong rank");
  require(paged_decode_run(&table, &keys, &values, &table, &counts, &out) == TILEWRIGHT_ERROR_TYPE, "a wrong dtype");
  pages[0] = page_count;
  require(paged_decode_run(&queries, &keys, &values, &table, &counts, &out) == TILEWRIGHT_ERROR_INDEX, "a bad page");
  char number[16];
  sprintf(number, " %d", page_count);
  require(strstr(paged_decode_last_error(), number) != NULL, "another thread's message");
  free(q), free(k), free(v), free(y);
}

static void* work(void* number) {
  unsigned seed = *(unsigned*)number;
  for (int round = 0; round < 20; ++round) decode(1 + rand_r(&seed) % 9, 1 + rand_r(&seed) % 40, &seed);
  return NULL;
}

int main(void) {
  pthread_t threads[THREADS];
  unsigned numbers[THREADS];
  for (unsigned at = 0; at < THREADS; ++at) {
    numbers[at] = at;
    pthread_create(&threads[at], NULL, work, &numbers[at]);
  }
  for (int at = 0; at < THREADS; ++at) pthread_join(threads[at], NULL);
  puts("all agree");
  return 0;
}
