int roctxRangePushA(const char *text) { return 11; }
int roctxRangePop(void) { return 12; }
unsigned long roctxRangeStartA(const char *text) { return 1; }
void roctxRangeStop(unsigned long id) {}
void roctxMarkA(const char *text) {}
