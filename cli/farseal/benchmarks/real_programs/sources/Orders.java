import java.util.HashMap;
import java.util.Random;

/** A map of long-lived records that are read and replaced, so that G1 has to copy, mark and compact. */
public final class Orders {
  private record Order(int customer, long[] items) {}

  private static Order order(Random random) {
    long[] items = new long[64 + random.nextInt(128)];
    for (int i = 0; i < items.length; i += 8) items[i] = random.nextLong();
    return new Order(random.nextInt(1000), items);
  }

  public static void main(String[] arguments) {
    int count = Integer.parseInt(arguments[0]);
    Random random = new Random(1);
    HashMap<Integer, Order> orders = new HashMap<>();
    for (int id = 0; id < count; id++) orders.put(id, order(random));
    long checksum = 0;
    for (int step = 0; step < 2 * count; step++) {
      double uniform = random.nextDouble();
      int id = (int) (count * uniform * uniform * uniform);
      Order fresh = order(random);
      Order old = step % 2 == 0 ? orders.put(id, fresh) : orders.get(id);
      checksum = checksum * 31 + old.customer() + old.items()[0] + fresh.items()[8];
    }
    for (Order each : orders.values()) checksum = checksum * 31 + each.items()[0];
    System.out.println(orders.size() + " orders, checksum " + checksum);
  }
}
