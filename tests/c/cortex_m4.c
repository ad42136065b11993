/* Runs an export's check on QEMU's mps2-an386 board, with no C library, and reports the mismatches,
 * the stack that it used, and the instructions that it took (under -icount shift=0). */
#include "model.h"

extern uint32_t bss_start, bss_end, stack_top;

void* memset(void* to, int value, size_t size) {
  for (volatile char* at = to; size--;) *at++ = (char)value;
  return to;
}

void* memcpy(void* to, const void* from, size_t size) {
  for (size_t i = 0; i < size; ++i) ((volatile char*)to)[i] = ((const char*)from)[i];
  return to;
}

void* memmove(void* to, const void* from, size_t size) {
  if (to < from) return memcpy(to, from, size);
  while (size--) ((volatile char*)to)[size] = ((const char*)from)[size];
  return to;
}

static void semihost(int operation, const void* argument) {
  register int r0 __asm__("r0") = operation;
  register const void* r1 __asm__("r1") = argument;
  __asm__ volatile("bkpt 0xab" : "+r"(r0) : "r"(r1) : "memory");
}

static void print(uint32_t number) {
  char text[12], *at = text + sizeof text;
  *--at = 0, *--at = ' ';
  do *--at = (char)('0' + number % 10);
  while (number /= 10);
  semihost(4, at);
}

static void fault(void) { semihost(0x18, (void*)0x20023); }

__attribute__((noinline)) static void measure(void) {
  enum { PAINTED = 4096, TICK = 40 };
  static model_state state;
  volatile uint32_t *timer = (uint32_t*)0x40000000, *stack;
  __asm__ volatile("mov %0, sp" : "=r"(stack));
  for (int i = 1; i <= PAINTED; ++i) stack[-i] = 0xdeadbeef;
  timer[2] = timer[1] = UINT32_MAX, timer[0] = 1;
  const int failures = model_check(&state);
  const uint32_t ticks = UINT32_MAX - timer[1];
  int depth = PAINTED;
  while (stack[-depth] == 0xdeadbeef) --depth;
  print((uint32_t)failures), print(4 * (uint32_t)depth), print(TICK * ticks), print(sizeof state);
}

void reset(void) {
  *(volatile uint32_t*)0xe000ed88 |= 0xf << 20; /* turns the FPU on */
  __asm__ volatile("dsb; isb");
  memset(&bss_start, 0, (size_t)((char*)&bss_end - (char*)&bss_start));
  measure();
  semihost(0x18, (void*)0x20026);
}

__attribute__((section(".vectors"), used)) static const struct {
  uint32_t* stack;
  void (*handlers[6])(void);
} vectors = {&stack_top, {reset, fault, fault, fault, fault, fault}};
