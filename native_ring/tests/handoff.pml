/* The hand-off of shared/layout.hpp, with a collector that may be killed and replaced at any step.
 * Every committed record is journaled once and in order. Each SKIP_ or EARLY_ macro takes one step
 * away, and the check must then fail. Memory is sequentially consistent here; ThreadSanitizer
 * checks the orderings. */
#define CAPACITY 2
#define RECORDS 7

byte half[2 * CAPACITY], committed[2], sealed, released;

/* The journal: how far it has got, and the record that it expects next. */
byte journal_generation, journal_offset, expected = 1;

active proctype producer() {
  byte record = 1, generation, used;
  do
  :: record > RECORDS -> break
  :: record <= RECORDS && used < CAPACITY ->
#ifdef EARLY_COMMIT
    committed[generation % 2] = used + 1;
#endif
    half[generation % 2 * CAPACITY + used] = record;
    used++;
    committed[generation % 2] = used;
    record++
  :: record <= RECORDS && used == CAPACITY ->
#ifndef SKIP_WAIT
    released == generation;
#endif
    generation++;
    used = 0;
#ifdef EARLY_SEAL
    sealed = generation;
#endif
#ifndef SKIP_RESET
    committed[generation % 2] = 0;
#endif
    sealed = generation
  od
}

active proctype collector() {
  byte generation, start, end, at, copy[CAPACITY];
  bool is_sealed;
start_again:
  generation = released;
  do
  :: expected > RECORDS -> break
  :: expected <= RECORDS ->
    start = (journal_generation == generation -> journal_offset : 0);
    sealed > generation || committed[generation % 2] != start;
#ifdef EARLY_COMMITTED_LOAD
    end = committed[generation % 2];
    is_sealed = sealed > generation;
#else
    is_sealed = sealed > generation;
    end = committed[generation % 2];
#endif
#ifdef EARLY_RELEASE
    released = generation + is_sealed;
#endif
    at = start;
    do
    :: at < end -> copy[at] = half[generation % 2 * CAPACITY + at]; at++
    :: else -> break
    od;
    if :: skip :: goto start_again fi;
    atomic {
      at = start;
      do
      :: at < end -> assert(copy[at] == expected); expected++; at++
      :: else -> break
      od;
      journal_generation = generation;
      journal_offset = end
    }
    if :: skip :: goto start_again fi;
    if
    :: is_sealed -> generation++; released = generation
    :: else
    fi
  od
}
