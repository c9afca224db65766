/* `_copy_together` of transports/bulk.py, twice in a row: each part is copied exactly once, and before
 * the receiver returns, however late the sender hears the request for help. */
#define PARTS 4
#define COPIES 2

byte ticket, front, back, helped; /* The first three are one word. */
byte times_copied[(COPIES + 1) * PARTS];
chan help = [COPIES] of { byte };

#ifdef NO_TICKET
#define MINE true
#else
#define MINE (seen_ticket == mine)
#endif

inline copy_parts(writing) {
    copied = 0;
    do
    :: atomic { seen_ticket = ticket; seen_front = front; seen_back = back };
        if
        :: !MINE || seen_front == seen_back -> break
        :: else
        fi;
        atomic {
            won = ticket == seen_ticket && front == seen_front && back == seen_back;
            if
            :: won && writing -> back--
            :: won && !writing -> front++
            :: else
            fi
        };
        if
        :: won ->
            times_copied[mine * PARTS + (writing -> seen_back - 1 : seen_front)]++;
            copied++;
            if
            :: writing -> helped = copied
            :: else
            fi
        :: else
        fi
    od
}

active proctype receiver() {
    byte mine, copied, seen_ticket, seen_front, seen_back, part;
    bool won;
    for (mine : 1 .. COPIES) {
        helped = 0;
        atomic { ticket = mine; front = 0; back = PARTS };
        help ! mine;
        copy_parts(false);
        (helped == PARTS - copied);
        for (part : 0 .. PARTS - 1) { assert(times_copied[mine * PARTS + part] == 1) }
    }
}

active proctype sender() {
    byte mine, copied, seen_ticket, seen_front, seen_back;
    bool won;
end:
    do
    :: help ? mine -> copy_parts(true)
    od
}
