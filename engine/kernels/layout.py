"""The memory that Python and the native scheduler share, as indices of 64-bit words.

Words that different threads write are a cache line apart.
"""

LINE = 8

# A bell is a CPython lock, on which threads sleep, and whether it has been rung.
LOCK, RUNG = 0, 1

# The crew: one for the process.
THREADS, CLOCK, CLOCK_WRITES, ACQUIRE, RELEASE = range(5)
WANTED = LINE  # how many drivers wait for a seat
SEAT_BELL = LINE + 1
SEATS = 2 * LINE

# A seat: the right to compute. Its helper thread sits in it unless a driver does.
STATE, HELPER_BELL = 0, 1
FREE, SPINNING, HELPING, DRIVING = range(4)
# The rest is the desk where the seat's driver offers work.
DOOR = LINE  # OPEN, plus the number of helpers inside
OFFERS, GRAPH, MOST_VISITORS, ASLEEP, DRIVER_BELL = range(LINE + 1, LINE + 6)
OPEN = 1 << 32
SEAT_SIZE = 2 * LINE

# A graph, with the state of its current run.
TASK_COUNT, TASKS, LINKS, SHARES, QUEUE, TIMES, WIDTH, FAILED = range(LINE)
NEXT, BEGUN, EAGER = range(LINE, LINE + 3)  # EAGER: return after a slice even if no seat is wanted
HELPERS = LINE + 3  # how many may work beside the driver
COST, LONGEST_ITEM = LINE + 4, LINE + 5  # estimates, in nanoseconds
PUSH_COUNT = LINE + 6  # the address of the engine's
MOST_COST = 2**62
HEAD, TAIL = 2 * LINE, 2 * LINE + 1
GRAPH_SIZE = 3 * LINE

# A task. Its dependencies, and its successors within a flow, are ranges of the graph's LINKS.
FUNCTION, ARGUMENTS, SIZE, MODE, CHUNK, STATUS, FIRST_NEED, END_NEED = range(LINE)
FIRST_SUCCESSOR, END_SUCCESSOR, WAITS, REMAINING, FLOW_END, TARGET = range(LINE, LINE + 6)
TASK_SIZE = 2 * LINE
# MODE. A FLOW task starts a run of unsplit tasks, up to FLOW_END, that are worth running at once.
# A JUMP is followed by its TARGET if its function returns anything but 0.
JUMP, QUICK, SERIAL, SPLIT, FLOW = range(5)
# STATUS
FINE, BROKEN, SKIPPED = range(3)

# A thread's share of a split task.
CURSOR, END = 0, 1
